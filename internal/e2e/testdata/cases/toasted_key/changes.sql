UPDATE long_key SET n = n + 100;
UPDATE long_key SET k = k || 'x' WHERE n = 101;
DELETE FROM long_key WHERE n = 102;
UPDATE computed_key SET b = b + 100 WHERE b > 2;
DELETE FROM computed_key WHERE b = 1;
