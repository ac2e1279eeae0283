//! All that runs in a child process.
