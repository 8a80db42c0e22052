"""The methods: measures, tests of independence, selection, and learning with HSIC as a loss."""
