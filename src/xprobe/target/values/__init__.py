"""Works out how to read a value from native code: from which register, and through which loads."""
