-- Many tasks read files of 4 KiB from the system's cache.

return require "support.filing" { bytes = 4096, tasks = 16, rounds = 3000, unit = "ns" }
