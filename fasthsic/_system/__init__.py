"""What this process may use, threads and memory, and optional libraries."""
