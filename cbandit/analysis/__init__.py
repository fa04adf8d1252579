"""Statistics: arrays and frames in, frames and sentences out."""
