UPDATE odd SET s = 'abc', c = 'a', bits = B'101', one = '\377', raw = '\x5c00', grid = '{{1,2},{3,4}}', x = '{(1,1),(0,0);(3,3),(2,2)}',
  p = ROW(NULL, ''), doc = 'text <e/>', cash = -1234.5, rc = 'odd', born = '0044-03-15 12:00 BC';
UPDATE odd SET raw = '', p = NULL, born = 'infinity' WHERE id > 20;
DELETE FROM odd WHERE id % 4 = 0;
