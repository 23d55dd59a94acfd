-- Many tasks replace files of 4 KiB.

return require "support.filing" {
  writes = true,
  bytes = 4096,
  tasks = 16,
  rounds = 100,
  unit = "µs",
}
