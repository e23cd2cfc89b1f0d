-- wrk script: posts 256-byte events to 100 channels, each with an Idempotency-Key of its own.
-- The token and the last line are as in zaqar_post.lua.

local count, run, body = 0, os.time(), '{"text":"' .. string.rep("x", 256) .. '"}'
local headers = {["Content-Type"] = "application/json", Authorization = "Bearer " .. os.getenv("ZAQAR_TOKEN")}

function request()
  count = count + 1
  headers["Idempotency-Key"] = run .. "-" .. count
  return wrk.format("POST", "/api/v1/events/bench/" .. count % 100, headers, body)
end

function done(summary)
  local good = summary.requests - summary.errors.status
  print(string.format("requests_per_s=%.0f ok=%d refused=%d", good / summary.duration * 1e6, good, summary.errors.status))
end
