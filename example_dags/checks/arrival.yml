- check: row-count-min-check
  check-id: enough-flights
  min-count: 500

- check: column-presence-check
  check-id: has-columns
  required-columns: [carrier, flight, origin, dest, dep_time]
