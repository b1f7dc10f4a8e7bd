sentences:
  value: "{field} is {value}, where {typical} is typical."
  missing: "{field} is missing."
  date_past: "{field} was {days} days ago."
  date_ahead: "{field} is {days} days away."
  words: "{field} mentions “{value}”."
  amounts: "{field} of {stream}: {mean} on average, from {least} to {most}, and latest {latest}. Typical is {typical}."
  too_many: "{field} “{value}” in {count} of {total} {stream}, latest {month}."
  on_one_account: "{field} “{value}” in {count} of {total} {stream}, on one account, latest {month}."
  on_accounts: "{field} “{value}” in {count} of {total} {stream}, on {accounts} accounts, latest {month}."
  too_few: "{field} “{value}” in only {count} of {total} {stream}, where {typical}% is typical."
  pattern: "The pattern of {field} across {stream}."
  none: "No {stream} on file."
  any: "{stream} on file: {count}, the latest {days} days ago. Most applicants have none."
  absence: "No {stream} for {days} days, where {typical} is typical."
  recency: "{stream} as recently as {days} days ago, where {typical} is typical."
  short_history: "A short history of {stream}: {days} days, where {typical} is typical."
  long_history: "A long history of {stream}: {days} days, where {typical} is typical."
  many: "Many {stream}: {count}, where {typical} is typical."
  few: "Few {stream}: {count}, where {typical} is typical."
  timing: "The timing of {stream}, and their order among other events: {count} on file, the latest {days} days ago."
  cycles: "{stream} that come back through other accounts, by {count} routes."
  counterparties: "The accounts at the other end of {stream}: {payees} paid, and {payers} paying."
words:
  missing: missing
  rare: an uncommon value
  incoming: "incoming {stream}"
  month: "{name} {year}"
months: [January, February, March, April, May, June, July, August, September, October, November, December]
