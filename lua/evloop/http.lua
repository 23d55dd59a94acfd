local client = require "evloop.http.client"
local files = require "evloop.http.files"
local form = require "evloop.http.form"
local router = require "evloop.http.router"
local server = require "evloop.http.server"
local url = require "evloop.http.url"

---An HTTP server and client.
---@class evloop.http
local http = {}

---Starts a server, which runs `handler(request)` as a task for each request.
---@type fun(options: evloop.HttpServerOptions, handler: function): evloop.HttpServer
http.serve = server.serve

---Sends a request, and gives a promise of its `evloop.HttpResponse`, whatever the status.
---@type fun(request: string|evloop.HttpRequestOptions): evloop.Promise
http.request = client.request

---A client with its own defaults and connections.
---@type fun(defaults?: evloop.HttpClientOptions): evloop.HttpClient
http.client = client.new

---The absolute URL of a link in the document at `base`; or `nil` and the cause, if that is
---malformed or ambiguous.
---@type fun(base: string, reference: string): string?, string?
http.resolve = url.resolve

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
