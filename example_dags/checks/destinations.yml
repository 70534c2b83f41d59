- check: reference-check
  check-id: known-destination
  owner: team-network
  columns: [dest]
  reference-dataset: destinations
  reference-columns: [code]

- check: null-check
  check-id: departed
  owner: team-operations
  columns: [dep_time]
