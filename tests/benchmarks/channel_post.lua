-- wrk script: posts 256 bytes to each of 100 channels in turn, below the URL's path.
--
-- With KEYED, each post has an Idempotency-Key of its own. With PLAIN, the body is text and no JSON.
-- The token and the last line are as in zaqar_post.lua.

local count, run, requests = 0, os.time(), {}
local is_keyed, is_plain = os.getenv("KEYED"), os.getenv("PLAIN")

function init()
  local text = string.rep("x", 256)
  local body = is_plain and text or '{"text":"' .. text .. '"}'
  local headers = {
    ["Content-Type"] = is_plain and "text/plain" or "application/json",
    Authorization = "Bearer " .. os.getenv("ZAQAR_TOKEN"),
    ["Idempotency-Key"] = is_keyed and "%s",
  }
  for number = 0, 99 do requests[number] = wrk.format("POST", wrk.path .. number, headers, body) end
end

function request()
  count = count + 1
  local prepared = requests[count % 100]
  return is_keyed and string.format(prepared, run .. "-" .. count) or prepared
end

function done(summary, latency)
  local good = summary.requests - summary.errors.status
  print(string.format(
    "requests_per_s=%.0f p99_ms=%.2f ok=%d refused=%d",
    good / summary.duration * 1e6, latency:percentile(99) / 1000, good, summary.errors.status))
end
