"""Which features of sparse autoencoders carry a circuit's effect (the edge paper, Appendix F)."""
