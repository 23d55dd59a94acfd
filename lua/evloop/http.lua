local files = require "evloop.http.files"
local form = require "evloop.http.form"
local router = require "evloop.http.router"
local server = require "evloop.http.server"

---An HTTP server and client.
---@class evloop.http
local http = {}

---Starts a server, which runs `handler(request)` as a task for each request.
---@type fun(options: evloop.HttpServerOptions, handler: function): evloop.HttpServer
http.serve = server.serve

---A handler that passes each request to its most specific route, such as `"GET /users/:id"`.
---@type fun(routes: table<string, function>): function
http.router = router.new

---A handler that serves the files in a directory, by a route's `*` or else by the whole path.
---@type fun(dir: string): function
http.files = files

---A query string or a form's body. A list repeats its name.
---@type fun(fields: table<string, evloop.FormValue|evloop.FormValue[]>): string
http.encode_form = form.encode_form

---The fields of a query string or a form's body. A repeated name gives a list.
---@type fun(text: string): table<string, string|string[]>
http.decode_form = form.decode_form

return http
