-- One task replaces a file of 64 MiB.

return require "support.filing" {
  writes = true,
  bytes = 64 << 20,
  tasks = 1,
  rounds = 24,
  unit = "µs",
}
