- check: null-check
  check-id: departed
  description: Cancelled flights are quarantined; more than one in ten fail the day.
  columns: [dep_time]
  max-failed-ratio: 0.1

- check: sql-expression-check
  check-id: right-day
  expression: make_date(year, month, day) = ${day}

- check: numeric-between-check
  check-id: plausible-distance
  columns: [distance]
  min-value: 0
  max-value: 5000

- check: is-not-contained-in-check
  check-id: leaves-new-york
  forbidden-values: {dest: [EWR, JFK, LGA]}

- check: unique-key-check
  check-id: listed-once
  columns: [carrier, flight]

- check: reference-check
  check-id: known-airport
  description: The list of airports lacks Puerto Rico and the Virgin Islands.
  severity: warning
  columns: [dest]
  reference-dataset: airports
  reference-columns: [faa]

- check: foreign-key-check
  check-id: known-airline
  column: carrier
  reference-dataset: airlines
  reference-column: carrier

- check: row-count-min-check
  check-id: every-airport-reports
  min-count: 100
  group-by: [origin]
