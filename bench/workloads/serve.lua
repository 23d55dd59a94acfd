-- An HTTP keep-alive server, whose clients wait for each response.

return require "support.serving"(1, { must = 1.1, goal = 1.3 })
