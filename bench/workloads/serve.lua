-- A server reads lines and answers each empty one. Its clients wait for each answer.

return require "support.serving"(1)
