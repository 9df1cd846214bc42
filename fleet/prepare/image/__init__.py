"""Getting one image onto every host: by a pull, a build, or a copy from wherever it is."""
