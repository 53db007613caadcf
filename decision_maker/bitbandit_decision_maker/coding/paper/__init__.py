"""The paper's schemes, which fit codebooks to the policy by Lloyd's algorithm."""
