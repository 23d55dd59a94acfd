-- One task reads a file of 64 MiB from the system's cache.

return require "support.filing" { bytes = 64 << 20, tasks = 1, rounds = 10, unit = "µs" }
