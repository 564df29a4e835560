"""What any part needs from the host: engines, the machine, threads, processes and files."""
