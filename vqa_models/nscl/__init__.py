"""The Neuro-Symbolic Concept Learner (Mao, Gan, Kohli, Tenenbaum and Wu 2019)."""
