//! Examples and seeded properties of selectors.
