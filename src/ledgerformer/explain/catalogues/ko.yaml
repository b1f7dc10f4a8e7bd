sentences:
  value: "{field} 값이 {value}입니다(일반적인 값: {typical})."
  missing: "{field} 정보가 없습니다."
  date_past: "{field} 날짜가 {days}일 전입니다."
  date_ahead: "{field} 날짜까지 {days}일 남았습니다."
  words: "{field}에 ‘{value}’ 표현이 들어 있습니다."
  amounts: "{stream}의 {field} 값은 평균 {mean}, 최저 {least}, 최고 {most}, 최근 {latest}입니다(일반적인 값: {typical})."
  too_many: "{stream} {total}건 중 {count}건의 {field} 값이 ‘{value}’입니다(최근: {month})."
  on_one_account: "{stream} {total}건 중 {count}건의 {field} 값이 ‘{value}’입니다(계좌 1개, 최근: {month})."
  on_accounts: "{stream} {total}건 중 {count}건의 {field} 값이 ‘{value}’입니다(계좌 {accounts}개, 최근: {month})."
  too_few: "{stream} {total}건 중 {field} 값이 ‘{value}’인 경우는 {count}건뿐입니다(일반적인 비율: {typical}%)."
  pattern: "{stream}의 {field} 변화 양상이 점수에 영향을 주었습니다."
  none: "{stream} 기록이 없습니다."
  any: "{stream} 기록이 {count}건 있습니다(최근: {days}일 전). 대부분의 신청자에게는 이 기록이 없습니다."
  absence: "{days}일 동안 {stream} 기록이 없습니다(일반적인 기간: {typical}일)."
  recency: "{days}일 전에도 {stream} 기록이 있습니다(일반적인 경우: {typical}일 전)."
  short_history: "{stream} 이력이 {days}일로 짧습니다(일반적인 기간: {typical}일)."
  long_history: "{stream} 이력이 {days}일로 깁니다(일반적인 기간: {typical}일)."
  many: "{stream} 기록이 {count}건으로 많습니다(일반적인 건수: {typical}건)."
  few: "{stream} 기록이 {count}건으로 적습니다(일반적인 건수: {typical}건)."
  timing: "{stream}의 발생 시점과 다른 기록과의 선후 관계가 점수에 영향을 주었습니다(총 {count}건, 최근: {days}일 전)."
  cycles: "{stream} 중 다른 계좌를 거쳐 되돌아오는 경로가 {count}개 있습니다."
  counterparties: "{stream}의 거래 상대가 점수에 영향을 주었습니다(받은 계좌 {payees}개, 보낸 계좌 {payers}개)."
words:
  missing: 없음
  rare: 드문 값
  incoming: "수취 {stream}"
  month: "{year}년 {name}"
months: [1월, 2월, 3월, 4월, 5월, 6월, 7월, 8월, 9월, 10월, 11월, 12월]
