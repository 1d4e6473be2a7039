audit: ablation
title: How much of the gender bias a few edges carry, and what cutting them costs
marks: [gender]
circuit: gender_circuit.yaml
downstream: [acceptability.yaml, entities.yaml]
checks:
  degradation_pct: {max: 25}
