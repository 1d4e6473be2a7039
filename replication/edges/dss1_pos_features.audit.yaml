audit: features
title: Figure 6, DSS1, positive
circuit: dss1_pos.audit.yaml
sae: $DATA/sae
