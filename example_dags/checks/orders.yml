include: [common/ids.yml]
overrides:
  ids: {except-columns: [coupon_id]}
defaults: {owner: team-orders}
key: [order_id]
checks:
  - {check: numeric-min-check, check-id: quantities, columns: ["items[*].qty"], min-value: 0}
  - {check: format-check, check-id: country, columns: [ship_to.country], format: country-code}
  - {check: format-check, check-id: currency, columns: [currency], format: currency-code}
  - {check: outlier-check, check-id: usual-total, columns: [total], max-deviations: 6, group-by: [currency]}

  - check: null-check
    check-id: channel
    description: Each shop says how its orders came in.
    columns: ["attributes['channel']"]
    group-by: [shop_id]
    max-failed-ratio: 0.1
    severity: warning

  - check: reference-check
    check-id: on-sale
    columns: ["items[*].sku"]
    reference-dataset: products
    reference-columns: [sku]
    reference-where: discontinued = 'false'

  - check: sql-expression-check
    check-id: receipts-run-forward
    expression: receipt > lag(receipt) OVER (PARTITION BY shop_id ORDER BY placed_at)

  - check: sql-query-check
    check-id: total-matches-items
    key: [order_id]
    query: >
      SELECT order_id FROM (SELECT order_id, total, explode(items) AS item FROM source)
      GROUP BY order_id, total HAVING total != sum(item.qty * item.price)
