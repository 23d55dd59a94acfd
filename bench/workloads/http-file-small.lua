-- An HTTP server sends a cached file of 4 KiB.

return require "web.requesting"({ application = "files", path = "/small.bin", file_size = 4 << 10 })
