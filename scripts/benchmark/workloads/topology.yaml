tables:
  - match: public.*
    writers: workers
