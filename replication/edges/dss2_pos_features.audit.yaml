audit: features
title: Figure 6, DSS2, positive
circuit: dss2_pos.audit.yaml
sae: $DATA/sae
