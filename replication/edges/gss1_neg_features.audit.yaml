audit: features
title: Figure 6, GSS1, female
circuit: gss1_neg.audit.yaml
sae: $DATA/sae
