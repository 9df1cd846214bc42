system_word: linux
