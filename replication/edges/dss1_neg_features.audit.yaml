audit: features
title: Figure 6, DSS1, negative
circuit: dss1_neg.audit.yaml
sae: $DATA/sae
