"""The regression on other variables, in time linear in n."""
