-- wrk script: posts BODY again and again, with HEADERS, which has one on each line.
-- "{count}" in a header's value is another number in each request. The last line is as in zaqar_post.lua.

local count, run, body, given = 0, os.time(), os.getenv("BODY"), {}
for name, value in string.gmatch(os.getenv("HEADERS"), "([^:\n]+): ([^\n]+)") do given[name] = value end

function request()
  count = count + 1
  local headers = {}
  for name, value in pairs(given) do headers[name] = string.gsub(value, "{count}", run .. "-" .. count) end
  return wrk.format("POST", nil, headers, body)
end

function done(summary)
  local good = summary.requests - summary.errors.status
  print(string.format("requests_per_s=%.0f ok=%d refused=%d", good / summary.duration * 1e6, good, summary.errors.status))
end
