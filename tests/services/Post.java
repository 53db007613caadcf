import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts JSON to each URL with the default client, and prints each status. */
class Post {
    public static void main(String[] urlsAndBodies) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (int at = 0; at < urlsAndBodies.length; at += 2) {
            HttpRequest request = HttpRequest.newBuilder(URI.create(urlsAndBodies[at]))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(urlsAndBodies[at + 1]))
                .build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).statusCode());
        }
    }
}
