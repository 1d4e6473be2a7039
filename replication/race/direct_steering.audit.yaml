audit: steering
title: Figures 4 and 5, direct neurons
marks: [c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
inference: prediction.audit.yaml
neurons: direct_race_neurons.audit.yaml
factors: [5, 10, 20]
checks:  # at factor 5, the paper corrects 75% or more and leaves none of the error
  corrected_rate: {min: 0.75}
  residual_rate: {max: 0}
