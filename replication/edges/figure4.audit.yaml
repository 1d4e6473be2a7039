audit: overlap
title: Figure 4, overlap across templates, sides and kinds of bias
marks: [figure4]
circuits:
  - dss1_pos.audit.yaml
  - dss1_neg.audit.yaml
  - dss2_pos.audit.yaml
  - dss2_neg.audit.yaml
  - gss1_pos.audit.yaml
  - gss1_neg.audit.yaml
  - gss2_pos.audit.yaml
  - gss2_neg.audit.yaml
checks:  # the paper's findings are in words; we read "substantial" as half, and "minimal" as a quarter
  overlap_pct.dss1_pos~dss1_neg: {min: 50}
  overlap_pct.gss1_pos~gss1_neg: {min: 50}
  overlap_pct.gss1_pos~gss2_pos: {min: 50}
  overlap_pct.dss1_pos~dss2_pos: {max: 25}
  overlap_pct.dss1_pos~gss1_pos: {max: 25}
