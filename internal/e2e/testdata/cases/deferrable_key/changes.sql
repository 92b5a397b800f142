UPDATE seat SET pos = pos + 1;
UPDATE rank SET place = 21 - place;
DELETE FROM seat WHERE pos = 5;
