package keys

// Ranges is how many equal ranges a Cluster's hash slots are divided into.
const Ranges = 16

// Tags holds a key's suffix for each range, whose hash tag falls near its middle. They are part of the stored format.
var Tags = [Ranges]string{
	":{18}", ":{3}", ":{61}", ":{58}", ":{19}", ":{2}", ":{60}", ":{59}",
	":{102}", ":{1}", ":{63}", ":{49}", ":{103}", ":{0}", ":{62}", ":{48}",
}
