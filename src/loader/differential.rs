//! The model against the real `dlopen`.
