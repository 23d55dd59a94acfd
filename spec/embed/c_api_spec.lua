local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- Each case is a function of a host in spec/hosts, and makes its own checks.
local function cases_of(host)
  return function(name, case, needs)
    if needs ~= "threads" or ev.build.threads then
      it(name, function()
        assert.equal("ok\n", programs.host_output(host, case))
      end)
    end
  end
end

describe("a host's threads", function()
  local function case(name, id)
    cases_of "api_lock"(name, id, "threads")
  end
  case("keep 100 states, each with its loop thread", "hundred_states")
  case("pass a state from one to another", "moved_state")
  case("await the same and different promises", "many_waiters")
  case("are refused the lock once one of them closes the state", "close_under_lockers")
  case("have their waits ended when one of them closes the state", "close_under_waiters")
  case("can exit the process while main code waits", "exit_under_main_code")
  case("can let go of the lock in the middle of a call, but not in a task", "unlock_in_a_call")
  case("each get safe points after a wait", "busy_threads")
end)

describe("posts and resolvers", function()
  local case = cases_of "api_posts"
  case("bring a million in order to the loop thread", "million_on_loop_thread", "threads")
  case("bring a million in order to a host that is woken", "million_when_woken", "threads")
  case("bring a million in order to a host that polls", "million_when_readable", "threads")
  case("only free their data after the state is closed", "after_closing")
  case("are called exactly once while the state closes", "while_closing", "threads")
  case("give values and errors, in their sender's order", "outcomes")
  case("are refused in the child of a fork", "forked_child", "threads")
end)

describe("a host", function()
  local case = cases_of "api_limits"
  case("keeps its SIGURG handler", "own_handler", "threads")
  case("keeps its hook", "own_hook", "threads")
  case("is not interrupted once it has attached", "no_interrupts", "threads")
  case(
    "turns off the interrupts of a running loop thread, unlike a guest",
    "late_attach",
    "threads"
  )
  if not helpers.portable then
    case("has no sleep of its frame loop cut short", "frame_loop", "threads")
  end
  case("can forbid signals", "forbid_signals")
  case("can forbid the loop thread", "forbid_thread")
  case("can forbid blocking, and still await itself", "forbid_blocking")
end)
