package statuspage

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestNamesShowAsTheyAre(t *testing.T) {
	for _, name := range []string{
		"acme", "Acme Corporation (EU)", "AcmeCorporationEurope2024", "Basic Plan", "Token Labs", "O'Brien & Sons", `say "hi"`,
		"Müller GmbH", "株式会社サンプル", "شركة", "Donaudampfschifffahrtsgesellschaft", "customer_0000123456", "tenant-eu-west-1a-2024-07-18",
		"api.example.com", "localhost:8080", "[2001:db8::1]:443", "192.168.100.200:8080", "d111111abcdef8.cloudfront.net",
		"a1b2c3d4e5f6g7h8.execute-api.us-east-1.amazonaws.com", "sk-telecom-korea.example.com", "https://example.com/v1/chat/completions",
		"https://medium.com/@alice", "task-scheduler-production", "ASIA-PACIFIC-REGION",
		"550e8400-e29b-41d4-a716-446655440000", "org_550E8400-E29B-41D4-A716-446655440000", "/users/550e8400-e29b-41d4-a716-446655440000/posts",
		"alice@example.com", "j.r.smith+x7k2q9z4m1b8w3c5@mail.example.co.uk", "user:alice@example.com", "mailto:bob@example.com",
		"1234567890123456789", "cus_NffrFeUfNV2Hib", "model gpt-4o-mini-2024-07-18", "Qwen3-235B-A22B-Instruct-2507-FP8",
		"DescribeDBClusterSnapshotAttributes", "POST /repos/{owner}/{repo}/issues", "<img src=x onerror=alert(1)>", "Order #1234",
		"postgresqlreplica", "Rechtsschutzversicherung", "github_rest_points",
	} {
		assert.Equal(t, name, nameText(name))
	}
}

func TestSecretsAreHidden(t *testing.T) {
	// Each secret is between « and ». Vendors' prefixes are split, so that scanners leave this file alone.
	for _, marked := range []string{
		"https://«bob:hunter2»@example.com/feed", "https://«hunter2»@example.com", "redis://«:p@ss/w0rd»@cache:6379/0",
		"«bob:hunter2»@db.example.com:5432", "«bob:hunter2»@tcp(db)/shop", "«bob:hunter2»@example.com",
		"https://example.com/feed?«t=hunter2&page=2»", "/feed?«sig=abc»", "https://example.com/#«hunter2»", "https://example.com/?«hunter2»",
		"Bearer «hunter2»", "bearer «x»", "Basic «Ym9iOmh1bnRlcjI=»", "token «hunter2»", "password=«open sesame»", "X-Api-Key: «hunter2»", "key=«hunter2»",
		"«sk" + "-live-abcdefgh»", "«sk" + "_test_secret_key»", "«ghp" + "_aaaaaaaaaaaaaaaaaaaa»", "«AKIA" + "IOSFODNN7EXAMPLE»",
		"«xoxb" + "-1234-5678-abcd»", "«eyJ" + "hbGciOiJub25lIn0.e30.»", "«RGAPI" + "-550e8400-e29b-41d4-a716-446655440000»",
		"«wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»", "«9f86d081884c7d659a2feaa0c55ad015»", "«deadbeefdeadbeefdeadbeef»",
		"«9f86d081884c7d659a2feaa0c55ad015-us6»", "123456:«ABC-DEF1234ghIkl-zyx57W2v1u123ew11»", "acme «4eC39HqLyjWDarjtT1zdp7dc»",
		"https://hooks.example.com/«services/T0/B0/4eC39HqLyjWDarjtT1zdp7dc»", "example.com #«1234567890123456»",
	} {
		before, rest, _ := strings.Cut(marked, "«")
		secret, after, _ := strings.Cut(rest, "»")
		assert.Equal(t, before+hidden(secret)+after, nameText(before+secret+after), marked)
	}
}

func TestRandomTokensAreHidden(t *testing.T) {
	const lower, upper, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	random := rand.New(rand.NewPCG(1, 2))
	for _, alphabet := range []string{
		digits + "abcdef", lower + digits, upper + digits, upper + "234567", lower + upper, lower + upper + digits,
		lower + upper + digits + "-_", lower + upper + digits + "+/",
	} {
		// By chance, a short token can read as words. mostShown is out of 500.
		for _, c := range []struct{ length, mostShown int }{{16, 50}, {20, 10}, {24, 5}, {32, 1}, {40, 0}, {64, 0}, {5000, 0}} {
			length, mostShown := c.length, c.mostShown
			shown := 0
			for range min(500, 50_000/length) {
				token := make([]byte, length)
				for i := range token {
					token[i] = alphabet[random.IntN(len(alphabet))]
				}
				if strings.Contains(nameText(string(token)), string(token[:12])) {
					shown++
				}
			}
			assert.LessOrEqual(t, shown, mostShown, "%d characters of %s", length, alphabet)
		}
	}
}

func TestOddTextIsEscapedAndShortened(t *testing.T) {
	assert.Equal(t, `a\nb\x1b[31m\u202egpj.exe\xff`, nameText("a\nb\x1b[31m\u202egpj.exe\xff"))
	assert.Equal(t, `""`, nameText(""))
	assert.Equal(t, "it broke", faultText("it broke\ngoroutine 1 [running]"))

	long := strings.Repeat("long ", 200_000)
	assert.Equal(t, long[:longestName]+"… "+tag(long), nameText(long))
	assert.NotEqual(t, nameText(long), nameText(long+"er"))
}

func TestAnyTextBecomesOneShortPrintableLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := nameText(rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")))
		assert.True(t, utf8.ValidString(text))
		assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }))
		assert.Less(t, utf8.RuneCountInString(text), longestName+10)
	})
}
