-- Ends wrk's output with one line of JSON. It defines no request or response hook, so it costs nothing during a run.
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"per_second": %f, "median_us": %d, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50),
    e.connect + e.read + e.write + e.status + e.timeout))
end
