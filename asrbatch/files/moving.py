from asrbatch.files.writing import move as move
