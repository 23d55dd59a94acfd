local programs = require "spec.support.programs"

-- Each case is a function of a host in spec/hosts, and makes its own checks.
local function cases_of(host)
  return function(name, case)
    it(name, function()
      assert.equal("ok\n", programs.host_output(host, case))
    end)
  end
end

describe("a host's threads #threads", function()
  local case = cases_of "api_lock"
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
  case("bring a million in order to the loop thread #threads", "million_on_loop_thread")
  case("bring a million in order to a host that is woken #threads", "million_when_woken")
  case("bring a million in order to a host that polls #threads", "million_when_readable")
  case("only free their data after the state is closed", "after_closing")
  case("are called exactly once while the state closes #threads", "while_closing")
  case("give values and errors, in their sender's order", "outcomes")
  case("are refused in the child of a fork #threads", "forked_child")
end)

describe("a host", function()
  local case = cases_of "api_limits"
  case("keeps its SIGURG handler #threads", "own_handler")
  case("keeps its hook #threads", "own_hook")
  case("is not interrupted once it has attached #threads", "no_interrupts")
  case("turns off the interrupts of a running loop thread, unlike a guest #threads", "late_attach")
  case("has no sleep of its frame loop cut short #threads #linux", "frame_loop")
  case("can forbid signals", "forbid_signals")
  case("can forbid the loop thread", "forbid_thread")
  case("can forbid blocking, and still await itself", "forbid_blocking")
end)
