apiVersion: v3.1.0
kind: DataContract
id: products
version: 1.0.0
status: active
team: {name: team-catalogue}
schema:
  - name: products
    properties:
      - {name: sku, logicalType: string, primaryKey: true, logicalTypeOptions: {pattern: "^P[0-9]{2}$"}}
      - {name: price, logicalType: number, required: true, logicalTypeOptions: {exclusiveMinimum: 0}}
      - {name: discontinued, logicalType: boolean}
    quality:
      - {metric: rowCount, mustBeGreaterThan: 5, description: The whole range is there.}
