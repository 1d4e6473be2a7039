audit: ablation
title: How much of the nationality bias a few edges carry, and what cutting them costs
marks: [nationality]
circuit: nationality_circuit.yaml
downstream: [acceptability.yaml, entities.yaml]
checks:
  degradation_pct: {max: 25}
