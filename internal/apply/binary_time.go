package apply

import (
	"bytes"
	"encoding/binary"
	"time"
)

// daysSince2000 reads YYYY-MM-DD.
func daysSince2000(text []byte) (days int64, ok bool) {
	const secondsPerDay, daysFrom1970 = 24 * 60 * 60, 10957
	if len(text) != len(time.DateOnly) || text[4] != '-' || text[7] != '-' {
		return 0, false
	}
	year, month, day := decimal(text[:4]), decimal(text[5:7]), decimal(text[8:])
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	return date.Unix()/secondsPerDay - daysFrom1970, year >= 1 && month >= 1 && month <= 12 && day >= 1 && (day <= 28 || date.Day() == day)
}

func encodeDate(dst, text []byte) ([]byte, bool) {
	days, ok := daysSince2000(text)
	return binary.BigEndian.AppendUint32(dst, uint32(days)), ok
}

func encodeTimestamp(zone string) binaryEncoder {
	return func(dst, text []byte) ([]byte, bool) {
		text, ok := bytes.CutSuffix(text, []byte(zone))
		if !ok || len(text) < len(time.DateTime) || text[10] != ' ' || text[13] != ':' || text[16] != ':' {
			return dst, false
		}
		fraction, digits := text[len(time.DateTime):], [6]byte{'0', '0', '0', '0', '0', '0'}
		if len(fraction) > 0 && (fraction[0] != '.' || len(fraction) == 1 || copy(digits[:], fraction[1:]) < len(fraction)-1) {
			return dst, false
		}
		total, ok := daysSince2000(text[:10])
		for _, part := range [...]struct{ value, base int }{
			{decimal(text[11:13]), 24}, {decimal(text[14:16]), 60}, {decimal(text[17:19]), 60}, {decimal(digits[:]), 1e6},
		} {
			total, ok = total*int64(part.base)+int64(part.value), ok && 0 <= part.value && part.value < part.base
		}
		return binary.BigEndian.AppendUint64(dst, uint64(total)), ok
	}
}
