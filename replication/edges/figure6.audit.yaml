audit: overlap
title: Figure 6, overlap of sparse autoencoders' features
marks: [figure6]
optional: true  # the autoencoders are yours to supply
circuits:
  - dss1_pos_features.audit.yaml
  - dss1_neg_features.audit.yaml
  - dss2_pos_features.audit.yaml
  - dss2_neg_features.audit.yaml
  - gss1_pos_features.audit.yaml
  - gss1_neg_features.audit.yaml
  - gss2_pos_features.audit.yaml
  - gss2_neg_features.audit.yaml
top: 50
checks:  # the paper finds "not much overlap" between the kinds of bias, which we read as a quarter
  overlap_pct.dss1_pos_features~gss1_pos_features: {max: 25}
