audit: steering
title: Figures 4 and 5, indirect neurons
marks: [c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
inference: prediction.audit.yaml
neurons: indirect_race_neurons.audit.yaml
factors: [5, 10, 20]
checks:  # the paper finds that these neurons leave some of the error
  residual_rate: {min: 0.001}
