- check: anomaly-check
  check-id: usual-cancellations
  description: A flight with no departure time was cancelled.
  metric: null-ratio
  column: dep_time
  max-absolute-change: 0.1
  window: 7

- check: anomaly-check
  check-id: usual-volume
  metric: row-count
  max-relative-change: 0.5
  window: 7

- check: schema-drift-check
  check-id: same-columns

- check: completeness-ratio-check
  check-id: airports-open
  severity: warning
  column: dep_time
  min-ratio: 0.9
  group-by: [origin]

- check: null-check
  check-id: has-aircraft
  severity: warning
  columns: [tailnum]

- check: unique-key-check
  check-id: listed-once
  columns: [carrier, flight]
