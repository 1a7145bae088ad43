"""What a lane needs of its process and machine: files, memory, threads and signs of life."""
